version: 1
metadata:
  channels:
  - url: conda-forge
    used_env_vars: []
  platforms:
  - linux-64
  - osx-arm64
package:
- name: libblas
  version: 3.9.0
  manager: conda
  platform: linux-64
  dependencies: {}
  url: https://example.org/conda-forge/linux-64/libblas-3.9.0-31_h59b9bed_openblas.conda
  hash:
    sha256: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
  category: main
- name: numpy
  version: 2.2.6
  manager: conda
  platform: linux-64
  dependencies: {}
  url: https://example.org/conda-forge/linux-64/numpy-2.2.6-py311h5d046bc_0.conda
  hash:
    sha256: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
  category: main
- name: python
  version: 3.11.7
  manager: conda
  platform: linux-64
  dependencies: {}
  url: https://example.org/conda-forge/linux-64/python-3.11.7-hab00c5b_1_cpython.conda
  hash:
    sha256: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
  category: main
- name: python
  version: 3.12.1
  manager: conda
  platform: osx-arm64
  dependencies: {}
  url: https://example.org/conda-forge/osx-arm64/python-3.12.1-h0_cpython.conda
  hash:
    sha256: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
  category: main
- name: sphinx
  version: 8.0
  manager: conda
  platform: linux-64
  dependencies: {}
  url: https://example.org/conda-forge/noarch/sphinx-8.0-pyh0_0.conda
  hash:
    sha256: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
  category: docs
- name: tiny
  version: 1.10
  manager: pip
  platform: linux-64
  dependencies: {}
  url: https://example.org/files/tiny-1.10-py3-none-any.whl
  hash:
    sha256: cccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc
  category: main
