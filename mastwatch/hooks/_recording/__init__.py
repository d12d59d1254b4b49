"""Turn what happens in a run into events, and keep track of which run the calling code is in."""
