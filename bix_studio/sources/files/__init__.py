"""Files as a source: JSON in its several layouts, clipboard XML, gzip and zip."""
