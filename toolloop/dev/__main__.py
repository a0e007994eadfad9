from toolloop.dev.cli import main

main()
