/* Judges the registry's nodes as a Java caller would meet them. No I/O: doctor_job.c feeds it. */
#pragma once

#include <zkside/diagnosis.h>

/* Of each kind; more are only counted. */
#define DOCTOR_MAX_FINDINGS 500

typedef struct Doctor Doctor;

/* `remote`: ZooKeeper runs on another host, which shows that hosts share the registry. */
Doctor *doctor_new(const char *root, bool remote);
void doctor_free(Doctor *doctor);

/* A child of a service's node. */
typedef struct {
    const char *service, *id;
    const char *data; /* NULL if its ACL forbids reading it */
    size_t length;
    bool is_folder; /* it has, or once had, children: it is part of a nested name */
} ExaminedNode;

/* The nodes of different services may come interleaved. */
void doctor_examine(Doctor *doctor, const ExaminedNode *node);
/* After a service's last node. `readable` is false if its ACL forbids listing them. */
void doctor_finish_service(Doctor *doctor, const char *name, bool readable);

/* After the last service. `fault` may be NULL. The report lasts as long as the doctor. */
const DoctorReport *doctor_finish(Doctor *doctor, const EnsembleFault *fault);
