"""What a rule reads and writes: tables, names, filters, DDL and XSD. Performs no I/O."""
