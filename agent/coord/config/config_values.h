/* Reading, writing and deleting one node of the configuration tree, straight in ZooKeeper. The
 * arguments are those of coord_get_value() and its like. */
#pragma once

#include "config_tree.h"

void config_value_get(ConfigTree *tree, const char *path, Caller caller);
void config_value_set(ConfigTree *tree, const char *path, const void *bytes, size_t length,
                      int32_t expected, Caller caller);
void config_value_delete(ConfigTree *tree, const char *path, int32_t expected, Caller caller);
