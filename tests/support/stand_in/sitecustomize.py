"""With this folder on PYTHONPATH, shardfit's training processes each find a stand-in GPU."""

import sys

if "shardfit.parallel.child" in sys.orig_argv:
    from host_gpu import stand_in

    for_good = stand_in()
    for_good.__enter__()
