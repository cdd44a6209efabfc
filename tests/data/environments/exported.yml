name: demo
channels:
  - conda-forge
dependencies:
  - libblas=3.9.0=31_h59b9bed_openblas
  - numpy=2.2.6=py311h5d046bc_0
  - python=3.11.7=hab00c5b_1_cpython
  - pip:
      - tiny==1.10
prefix: /opt/conda/envs/demo
