add_kernel_library(shardfit_topics sample.cc)
# The eight-lane helpers are all inlined, so how a call would pass their vectors does not matter.
target_compile_options(shardfit_topics PRIVATE -Wno-psabi)
