from polytoken.cli import main

main()
