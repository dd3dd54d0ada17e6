"""Getting at the files of any dataset: folders, archives and downloads."""
