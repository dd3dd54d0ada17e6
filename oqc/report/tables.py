"""All tables of a collection, for the terminal and as files."""

from oqc.report.claims.catalog import judge
from oqc.report.claims.tables import claim_table, glance_table, protocol_table
from oqc.report.collection import Collection
from oqc.report.output import Content
from oqc.report.speed import benchmark_tables, benchmark_text
from oqc.report.study_tables import accuracy_table, analysis_table, contrast_table
from oqc.report.summary import summary_csv
from oqc.report.table import markdown


def tables_text(collection: Collection) -> str:
    """The analyses and the claims are too wide for a terminal, and are left to the files."""
    tables = []
    for study in collection.studies:
        tables += [accuracy_table(study, collection.benchmarks), contrast_table(study)]
    texts = [table.text() for table in tables if table]
    return "\n".join([*texts, *map(benchmark_text, collection.benchmarks)])


def table_files(collection: Collection) -> dict[str, Content]:
    claims = judge(collection)
    groups = {"claims": [glance_table(claims), *map(claim_table, claims), protocol_table(claims)]}
    for study in collection.studies:
        tables = [accuracy_table(study, collection.benchmarks), contrast_table(study), analysis_table(study)]
        groups[study.key] = [table for table in tables if table]
    if collection.benchmarks:
        groups["benchmarks"] = [table for each in collection.benchmarks for table in benchmark_tables(each)]

    files: dict[str, Content] = {"summary.csv": summary_csv(collection)}
    for name, group in groups.items():
        files[f"{name}.md"] = "\n".join(f"## {markdown(table.title)}\n\n{table.markdown()}" for table in group)
        files[f"{name}.tex"] = "\n".join(table.latex() for table in group)
    return files
