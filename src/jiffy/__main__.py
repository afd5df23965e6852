from jiffy.cli import main

main()
