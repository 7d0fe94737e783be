"""A live Pega system as a source, through its DX API."""
