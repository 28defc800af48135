from rlcourse.commands.cli import main

raise SystemExit(main())
