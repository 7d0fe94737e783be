"""Documents to table rows: decoding, type conversion, filtering, flattening and rejects."""
