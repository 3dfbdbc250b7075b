"""G-PCC data units and the syntax that BQE adds to them."""
