from ferrule._cli import main

raise SystemExit(main())
