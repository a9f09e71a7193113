"""CSV files and workbooks: sample sheets, furnace logs and exported tables."""
