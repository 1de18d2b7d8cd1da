# Reads a disassembly, and fails if a function outside the AVX targets' namespaces uses AVX.
/>:$/ { name = $0 }
$2 ~ /^v[a-z0-9]+$/ && name ~ /qops::avx/ { seen = 1 }
$2 ~ /^v[a-z0-9]+$/ && name !~ /qops::avx/ && !leaked[name]++ { print "AVX in " name; failed = 1 }
END {
  if (!seen) print "no AVX kernels were found"
  exit failed || !seen
}
