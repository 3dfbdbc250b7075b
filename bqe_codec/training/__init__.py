"""Making clips and training on them."""
