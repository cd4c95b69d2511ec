/* The recipes that grant leases: locks and elections in lock.c, and queues in queue.c. */
#pragma once

#include "recipe_path.h"

extern const RecipeKind lock_recipe, queue_recipe;

/* Copies `bytes`. */
void queue_add(RecipePaths *paths, const char *path, const void *bytes, size_t length,
               Caller caller);
/* For a claim that is held: deletes its item and ends it. */
void queue_acknowledge(Lease *claim, Caller caller);
