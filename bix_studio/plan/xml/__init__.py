"""The plan in XML: element layout and XSD."""
