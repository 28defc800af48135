from tools.race.tables import main

main()
