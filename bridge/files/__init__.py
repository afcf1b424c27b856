"""Reading and writing files, with errors that say what is wrong with them."""

from bridge.files.reading import (
    MAX_FILE_BYTES,
    MAX_TEXT_BYTES,
    decode_text,
    is_converted,
    is_lfs_pointer,
    link_chain,
    list_names,
    parse_json,
    peek,
    read_bytes,
    read_json,
    read_text,
)
from bridge.files.writing import remove_partial_files, scratch_folder, write_atomically

__all__ = [
    "MAX_FILE_BYTES",
    "MAX_TEXT_BYTES",
    "decode_text",
    "is_converted",
    "is_lfs_pointer",
    "link_chain",
    "list_names",
    "parse_json",
    "peek",
    "read_bytes",
    "read_json",
    "read_text",
    "remove_partial_files",
    "scratch_folder",
    "write_atomically",
]
