target_sources(drover_objects PRIVATE acquire.c fair_queue.c places.c pool.c)
# A detached thread may still be on its way out when a pool has been freed: its code must stay.
target_link_options(drover PRIVATE LINKER:-z,nodelete)

# The queue by itself, for droverd and the tests: libdrover does not export it.
add_library(drover_fair_queue STATIC EXCLUDE_FROM_ALL fair_queue.c)
