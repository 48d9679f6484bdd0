# conda-forge has its own list of these. rattler-build reads this one for a build on Linux elsewhere.
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
