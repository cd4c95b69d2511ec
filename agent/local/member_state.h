/* A member as people and callers see it: its state, the reason for it, and its history. */
#pragma once

#include "member.h"

/* Works the state out again; a change is logged, remembered and published. */
void member_state_update(Member *member);
bool member_state_is_withdrawn(const Member *member);
LocalService member_state_view(Member *member);
