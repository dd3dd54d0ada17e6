# conda env create -f environment.yml, from the root of a checkout.
name: oqc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pytorch>=2.11
  - torchvision>=0.26
  - timm>=1.0.26,<2
  - hydra-core>=1.3.2,<1.4
  - omegaconf>=2.3,<2.4
  - submitit>=1.5
  - pydantic>=2.11,<3
  - pyyaml>=6
  - numpy>=2
  - pillow>=11.3
  - pillow-heif>=1
  - pyarrow>=17
  - scipy>=1.14
  - scikit-learn>=1.5
  - pandas>=2.2.2
  - tabulate>=0.9
  - matplotlib-base>=3.9
  - safetensors>=0.8
  - filelock>=3.24
  - joblib>=1.4
  - platformdirs>=4
  - tqdm>=4.66
  - huggingface_hub>=1.28
  - pooch>=1.8.2
  - pip
  - pip:
      - -e .  # also brings Hydra's two launchers
