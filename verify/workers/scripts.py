"""Runs a reproducer in a worker, as `python` would."""

import contextlib
import runpy
import sys
import traceback

from verify.model.spelled_out import ScriptError
from verify.modes import cuda
from verify.modes.device import current_mode
from verify.modes.exceptions import is_driver_error, place_of, user_frame


def run_script(path: str) -> ScriptError | None:
    # The script may choose Triton's own interpreter, which is read at import.
    for name in [name for name in sys.modules if name.partition(".")[0] == "triton" and "._C" not in name]:
        del sys.modules[name]
    sys.argv = [path]
    try:
        # Torch would build an extension anew, and be left with a stale lock if the time ran out.
        with cuda.building() if current_mode() == "gpu" else contextlib.nullcontext():
            runpy.run_path(path, run_name="__main__")
    except BaseException as error:
        in_the_script = traceback.extract_tb(error.__traceback__)[-1].filename == path
        from_triton = type(error).__module__.partition(".")[0] == "triton"
        where = place_of(user_frame(error))
        return ScriptError(type(error).__name__, in_the_script, where, from_triton or is_driver_error(error))
    return None
