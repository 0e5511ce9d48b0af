/* Makes the calls that a Recorder has written through the C interface, as replay.cpp does in C++.
 * What it reads is never freed, since it soon exits. */
#define _POSIX_C_SOURCE 199309L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tiltyard.h"

enum { LOAD, FOLLOW, BEGIN, DECIDE, END, RECORD, DEADLINE, REMOTE, AGAIN, MEMORY, RECORDING, TRUST, VERIFY, PLAYER };

static tiltyard_runtime* runtime;
static tiltyard_player player = {.id = "ana", .setting = "Easy"};
static int32_t npcs[1024], births, delay_ms;

static void* read_items(size_t count, size_t item_size) {
  void* items = calloc(count + 1, item_size);
  if (fread(items, item_size, count, stdin) != count) exit(EXIT_FAILURE);
  return items;
}

static int32_t read_whole(void) { return *(int32_t*)read_items(1, sizeof(int32_t)); }
static char* read_text(void) { return read_items(read_whole(), 1); }

/* A NaN stands for no number. */
static const float* read_number(void) {
  const float* number = read_items(1, sizeof(float));
  return isnan(*number) ? NULL : number;
}

static int32_t checked(int32_t status) {
  if (status >= 0) return status;
  fprintf(stderr, "%s\n", tiltyard_error(runtime));
  exit(EXIT_FAILURE);
}

static void print_line(void* kind, const char* line) { printf("%s %s\n", (const char*)kind, line); }

static const char* answer(void* reply, const char* request, double deadline_ms) {
  const struct timespec delay = {delay_ms / 1000, delay_ms % 1000 * 1000000L};
  (void)deadline_ms;
  print_line("asked", request);
  nanosleep(&delay, NULL);
  return *(const char*)reply ? reply : NULL;
}

static void decide(size_t count) {
  tiltyard_state* states = calloc(count, sizeof *states);
  int32_t* actions = calloc(count, sizeof *actions);
  for (tiltyard_state* one = states; one < states + count; ++one) {
    one->npc = npcs[read_whole()];
    one->own = read_items(one->own_size = read_whole(), sizeof(float));
    one->entities = read_items(one->entities_size = read_whole(), sizeof(float));
    one->legal = read_items(one->legal_size = read_whole(), 1);
  }
  checked(tiltyard_decide(runtime, states, count, actions));
  printf("chose");
  for (size_t at = 0; at < count; ++at) printf(" %d", (int)actions[at]);
  printf("\n");
}

static void make(int32_t call) {
  if (call == LOAD || call == FOLLOW) {
    const char* folder = read_text();
    const int32_t status = call == LOAD ? tiltyard_load(runtime, folder) : tiltyard_follow(runtime, folder, read_text());
    if (status == TILTYARD_REFUSED) print_line("refused", tiltyard_error(runtime));
    else if (checked(status) == TILTYARD_OK) print_line("has", tiltyard_bundle_id(runtime));
  } else if (call == BEGIN) {
    const tiltyard_player* against = read_whole() ? &player : NULL;
    const float* level = read_number();
    npcs[++births] = checked(tiltyard_begin(runtime, against, level, read_whole()));
  } else if (call == DECIDE) {
    decide(read_whole());
  } else if (call == END) {
    const int32_t npc = npcs[read_whole()], outcome = read_whole();
    const float* rating = read_number();
    checked(tiltyard_end(runtime, npc, outcome, rating, read_text()));
  } else if (call == RECORD) {
    checked(tiltyard_record(runtime, &player, read_whole()));
    printf("skill %.5f\n", player.skill);
  } else if (call == DEADLINE) {
    checked(tiltyard_set_deadline(runtime, *read_number()));
  } else if (call == REMOTE) {
    char* reply = read_text();
    delay_ms = read_whole();
    checked(tiltyard_set_remote(runtime, answer, reply, *read_number(), NULL));
  } else if (call == RECORDING) {
    checked(tiltyard_set_recording(runtime, print_line, "recorded"));
  } else if (call == TRUST) {
    const char* key = read_text();
    checked(tiltyard_trust(runtime, key, read_whole()));
  } else if (call == PLAYER) {
    player.id = read_text();
  } else {
    fprintf(stderr, "The C interface has no call %d.\n", (int)call);
    exit(EXIT_FAILURE);
  }
}

int main(void) {
  runtime = tiltyard_create();
  checked(tiltyard_set_telemetry(runtime, print_line, "fought"));
  for (int32_t call; fread(&call, sizeof call, 1, stdin) == 1;) make(call);
  return tiltyard_destroy(runtime);
}
