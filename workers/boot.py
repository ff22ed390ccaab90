"""Run as a script by `python -I -S`: makes Pepe and its libraries importable, then becomes the launcher."""

import gc
import os
import sys
import types


def boot() -> None:
    descriptor, folder, *packages = sys.argv[1:]
    gc.disable()  # until the imports are done
    sys.path.extend(packages)
    sys.argv[1:] = []
    # A checkout and an installed wheel both keep our packages side by side in one folder.
    namespace = sys.modules["pepe"] = types.ModuleType("pepe")
    namespace.__path__ = [os.path.dirname(os.path.dirname(os.path.realpath(__file__)))]

    # Forking pickles nothing, and multiprocess does without dill, which is a third of this start.
    sys.modules["dill"] = None  # type: ignore[assignment]
    from pepe.workers.forkserver import ForkServer

    del sys.modules["dill"]
    ForkServer(int(descriptor), folder).serve()
    os._exit(0)  # the supervisor is waiting, and there is nothing to flush


if __name__ == "__main__":
    boot()
