"""The official datasets: what they hold, and where to download them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from oqc.tasks.files.sources import HubFile, Published, WebFile


@dataclass(frozen=True)
class Official(Published):
    fingerprint: str  # of the complete dataset
    classes: int
    train_per_class: int
    test_per_class: int
    test_names: tuple[str, ...]  # what copies call the labelled split that is not train, best first
    columns: tuple[str, str]  # of image and label, in parquet
    marker_files: tuple[str, ...]  # patterns that identify a copy in a folder of any name
    names: tuple[str, ...] = ()  # by label, where all copies agree on the numbers
    aliases: Mapping[str, str] = field(default_factory=dict)  # a public copy's class name -> the official one


_CIFAR_NAMES = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel
    can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur
    dolphin elephant flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion
    lizard lobster man maple_tree motorcycle mountain mouse mushroom oak_tree orange orchid otter palm_tree
    pear pickup_truck pine_tree plain plate poppy porcupine possum rabbit raccoon ray road rocket rose sea
    seal shark shrew skunk skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table
    tank telephone television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf woman
    worm
"""
_CIFAR_HUB = ("uoft-cs/cifar100", "aadb3af77e9048adbea6b47c21a81e47dd092ae5")
_TORONTO = "https://www.cs.toronto.edu/~kriz"

CIFAR100 = Official(
    kind="cifar100",
    title="CIFAR-100",
    fingerprint="f38dcbe83216c6b5",
    classes=100,
    train_per_class=500,
    test_per_class=100,
    test_names=("test", "val", "valid", "validation"),
    columns=("img", "fine_label"),
    marker_files=("meta", "fine_label_names.txt", "train/aquarium_fish"),
    sources=(
        (
            HubFile(
                *_CIFAR_HUB,
                "cifar100/train-00000-of-00001.parquet",
                119,
                "694865d6b990e234804f01268586c41e88bcbbb75e20858432c05ad4081aca23",
            ),
            HubFile(
                *_CIFAR_HUB,
                "cifar100/test-00000-of-00001.parquet",
                24,
                "98776c529bb146a9c791229df74a5cf076be9b43d82dbbd334b6a7788d73dc68",
            ),
        ),
        (WebFile(f"{_TORONTO}/cifar-100-binary.tar.gz", 169, "md5:03b5dce01913d631647c71ecec9e9cb8"),),
        (WebFile(f"{_TORONTO}/cifar-100-python.tar.gz", 169, "md5:eb9058c3a382ffc7106e4002c42a8d85"),),
    ),
    names=tuple(_CIFAR_NAMES.split()),
    aliases={"cra": "crab"},  # label 26 in Hugging Face's list of names
)

_STANFORD, _STANFORD_MD5 = "cs231n.stanford.edu/tiny-imagenet-200.zip", "md5:90528d7ca1a48142e341f4ef8d21d0de"
_TINY_HUB = ("zh-plus/tiny-imagenet", "5a77092c28e51558c5586e9c5eb71a7e17a5e43f")

TINYIMAGENET = Official(
    kind="tinyimagenet",
    title="TinyImageNet",
    fingerprint="c0d8a79146dd24c1",
    classes=200,
    train_per_class=500,
    test_per_class=50,
    test_names=("val", "valid", "validation", "test"),  # the official test folder has no labels
    columns=("image", "label"),
    marker_files=("wnids.txt", "val/val_annotations.txt"),
    sources=(
        (WebFile(f"https://{_STANFORD}", 248, _STANFORD_MD5),),
        (WebFile(f"http://{_STANFORD}", 248, _STANFORD_MD5),),
        (
            HubFile(*_TINY_HUB, "data/train-00000-of-00001-1359597a978bc4fa.parquet", None, None),
            HubFile(*_TINY_HUB, "data/valid-00000-of-00001-70d52db3c749a935.parquet", None, None),
        ),
    ),
    # zh-plus/tiny-imagenet names these classes by another sense of the same word in words.txt.
    aliases={
        "n02666347": "n02666196",  # abacus
        "n03373237": "n02190166",  # fly
        "n04465666": "n04465501",  # tractor
        "n04598010": "n04597913",  # wooden spoon
        "n07056680": "n04067472",  # reel
        "n07646821": "n01855672",  # goose
        "n07647870": "n03250847",  # drumstick
        "n07657664": "n07579787",  # plate
        "n07975909": "n02206856",  # bee
        "n08496334": "n02730930",  # apron
        "n08620881": "n03976657",  # pole
        "n08742578": "n02085620",  # Chihuahua
        "n12520864": "n02906734",  # broom
        "n13001041": "n07734744",  # mushroom
        "n13652335": "n03804744",  # nail
        "n13652994": "n02999410",  # chain
        "n13719102": "n01945685",  # slug
        "n14991210": "n07747607",  # orange
    },
)

OFFICIAL = {official.kind: official for official in (CIFAR100, TINYIMAGENET)}


def class_count(kind: str) -> int | None:
    """The number of classes, without the data. None where only the data can tell."""
    if kind in OFFICIAL:
        return OFFICIAL[kind].classes
    return 10 if kind == "digits" else None
