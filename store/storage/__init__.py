"""The places where files are kept. `store.files` is the way to them."""
