"""Code that imports a peer. It runs only in a worker, under the interpreter of that peer."""
