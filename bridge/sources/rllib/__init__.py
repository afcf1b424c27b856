"""RLlib checkpoints and live RLModules.

`find` tells the layouts apart. `new_files`, `old_files` and `single_file` each read one of them into an `RllibPolicy`.
`new_network`, `old_network` or `custom` builds its network, and `assemble` adds the steps and the action heads.
"""
