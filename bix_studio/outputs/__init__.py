"""Output writers, storage, staging and manifests."""
