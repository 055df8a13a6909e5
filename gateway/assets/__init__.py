"""Models and tiktoken files on this machine.

`store` is what is on the disk, `find` turns names into folders, and `importing` takes in what was
carried across. `fetch` is the only code that uses the network, and the server never imports it.
"""
