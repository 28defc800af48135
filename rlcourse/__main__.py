import gc

from rlcourse.commands.cli import main

gc.freeze()  # or Python searches all of PyTorch for garbage before it ends
raise SystemExit(main())
