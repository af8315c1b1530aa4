"""Statistics, tables, figures and pages from a study."""
