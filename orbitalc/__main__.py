from orbitalc.cli import main

main()
