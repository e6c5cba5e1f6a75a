from glibguard.cli import main

main()
