"""Which frames are a library's own, and so of no interest to its user."""

from types import FrameType

from jiffy._engine.base.source import PACKAGE_FOLDER, api_boundary

_exclude_paths = [PACKAGE_FOLDER]
register_exclusion = _exclude_paths.append


def include_frame(f: FrameType) -> bool:
    return not f.f_code.co_filename.startswith(tuple(_exclude_paths))
