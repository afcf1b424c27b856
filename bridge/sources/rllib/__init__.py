"""RLlib checkpoints and live RLModules.

`find` and `layouts` tell what a path holds. `new_files`, `old_files` and `single_file` each read one layout into the
`RllibPolicy` of `saved`. `new_network`, `old_network` or `custom` builds its network, and `assemble` puts the steps of
`observations` ahead of that and the heads of `actions` after it.
"""
