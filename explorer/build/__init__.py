"""From a source and a config to a binary, in parallel and cached."""
