from conceptlever.cli import main

raise SystemExit(main())
