"""The built-in tables, each declared once."""

from microlake_lake.declaration import Table
from microlake_lake.tables import bronze, gold, kinetics, morphology, silver

TABLES = {
    table.name: table
    for layer in (bronze, silver, gold, morphology, kinetics)
    for table in vars(layer).values()
    if isinstance(table, Table)
}
