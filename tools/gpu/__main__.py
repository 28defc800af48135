from tools.gpu.report import main

main()
