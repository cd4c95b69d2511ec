/* The bodies of GET /v1/explain/{name} and GET /v1/doctor. The caller frees them. */
#pragma once

#include <zkside/diagnosis.h>

cJSON *explanation_json(const Explanation *explanation);
cJSON *doctor_report_json(const DoctorReport *report);
