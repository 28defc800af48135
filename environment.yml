# From the repository's root: conda env create -f environment.yml
name: rlcourse
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[render,test]
