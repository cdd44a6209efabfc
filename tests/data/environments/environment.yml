name: demo
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10
  - conda-forge::numpy >=2, <3
  - libblas=*=*mkl  # [linux and x86_64]
  - appnope  # [osx]
  - sel(win): pywin32
  - scipy  # [optional]
  - pip:
      - --extra-index-url https://example.org/simple
      - tiny==1.10
variables:
  OMP_NUM_THREADS: 4
  PRICE: $5
