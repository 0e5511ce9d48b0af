"""Which texts are written as a path. Their form alone decides, and never what is on the disk."""

import re

# They are listed, since the names of models and markets have suffixes too: whisper-tiny.en.
_SUFFIX_GROUPS = (
    "cfg conf ini json jsonl md toml txt xml yaml yml",
    "arrow csv dat db h5 hdf5 mat npy npz parquet pickle pkl sqlite tsv xls xlsx",
    "bin ckpt onnx pt pth safetensors",
    "bmp gif jpeg jpg mp4 png svg wav",
    "fmu map mjcf obj sdf stl sumocfg tmx urdf usd wad",
    "exe gz jar lua py sh tar x86_64 zip",
)
SUFFIXES = frozenset(" ".join(_SUFFIX_GROUPS).split())
_FROM_A_FOLDER = re.compile(r"(\.\.?|~)/(?!.*( -|://)).*")  # but not a command with its options
_IN_A_FOLDER = re.compile(r"(?![\w.-]+\.[a-z]{2,}/)[\w.+-]+(/[\w.+@=*-]+)+")  # but not on a host


def has_file_suffix(text: str) -> bool:
    """Return whether a text ends in a common file suffix, and is not a URL."""
    stem, _, suffix = text.rpartition(".")
    return bool(stem) and suffix.lower() in SUFFIXES and "://" not in text


def is_relative_path(text: str) -> bool:
    """Return whether it begins with `./`, `../` or `~/`, or has the form of `maps/first.txt`."""
    if _FROM_A_FOLDER.fullmatch(text):
        return bool(text.strip("./"))
    return has_file_suffix(text) and bool(_IN_A_FOLDER.fullmatch(text))
