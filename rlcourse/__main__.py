from rlcourse.cli import main

raise SystemExit(main())
