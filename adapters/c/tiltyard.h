/* Runs a bundle's monsters from any language. This is C99, and docs/c-interface.md has the manual.
 *
 * One thread at a time may call a runtime. All text is UTF-8. The library keeps none of the caller's
 * pointers after a call, except for callbacks and their `user`. */
#ifndef TILTYARD_H
#define TILTYARD_H

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(TILTYARD_BUILDING)
#define TILTYARD_API __declspec(dllexport)
#elif defined(_WIN32)
#define TILTYARD_API __declspec(dllimport)
#else
#define TILTYARD_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* This changes whenever a program that was built for the last version would break. */
#define TILTYARD_ABI_VERSION 1

/* A call that fails returns one of the negative statuses, or NULL, and tiltyard_error says why. */
enum {
  TILTYARD_OK = 0,
  TILTYARD_REFUSED = -1,  /* The bundle or the release was refused, and the old bundle stays loaded. */
  TILTYARD_BAD_CALL = -2, /* An argument is wrong, or the call cannot be made now. */
  TILTYARD_FAILED = -3    /* Memory ran out, or a callback threw a C++ exception. */
};

enum { TILTYARD_NO_ACTION = -1 };

/* The lists of names. */
enum { TILTYARD_OWN_FEATURES, TILTYARD_ENTITY_FEATURES, TILTYARD_ACTIONS };

/* The outcomes of a fight, from the monster's side. */
enum { TILTYARD_WON, TILTYARD_DIED, TILTYARD_LOST, TILTYARD_DRAW, TILTYARD_LEFT };

/* The causes of a fallback. */
enum {
  TILTYARD_CAUSE_MISSING = 1,
  TILTYARD_CAUSE_NAN,
  TILTYARD_CAUSE_FAR,
  TILTYARD_CAUSE_DEADLINE,
  TILTYARD_CAUSE_INVALID,
  TILTYARD_CAUSE_REMOTE
};

typedef struct tiltyard_runtime tiltyard_runtime;

/* What one NPC knows, in the declaration's order and the game's own units. */
typedef struct tiltyard_state {
  int32_t npc;
  const float* own; /* the features of `self`, then those of `world` */
  size_t own_size;
  const float* entities; /* one entity's features after another's */
  size_t entities_size;  /* the number of floats, not of entities */
  const uint8_t* legal;  /* a flag for each action */
  size_t legal_size;     /* 0 where all are legal */
} tiltyard_state;

/* A player's skill, which the game should save. A new player is all zeros but for the id. */
typedef struct tiltyard_player {
  const char* id;
  const char* setting; /* the name of a difficulty, or NULL for "normal" */
  double target;       /* the share of fights to win. Above 0, it takes the place of the setting. */
  double skill;
  int32_t fights;
} tiltyard_player;

/* Returns the bytes of the named file and sets their `size`, or returns NULL if there is no such
 * file. The library copies the bytes before it calls the reader again. */
typedef const void* (*tiltyard_reader)(void* user, const char* name, size_t* size);

/* Receives a line of JSON with no line ending, which lasts until the sink returns. */
typedef void (*tiltyard_sink)(void* user, const char* line);

/* Posts the request to /v1/act of `tiltyard serve`, and returns the reply, or NULL if none comes in
 * time. The library copies the reply at once. */
typedef const char* (*tiltyard_transport)(void* user, const char* request, double deadline_ms);

TILTYARD_API int32_t tiltyard_abi_version(void);

/* Returns NULL only if memory has run out. */
TILTYARD_API tiltyard_runtime* tiltyard_create(void);

/* Fights that have not ended leave no telemetry. NULL is ignored. */
TILTYARD_API int32_t tiltyard_destroy(tiltyard_runtime* runtime);

/* Says why the last call that failed did so. The text lasts until the next failure. */
TILTYARD_API const char* tiltyard_error(const tiltyard_runtime* runtime);

/* `key` is the 64 hex digits that `tiltyard bundle check` prints. With no key and `any_signer` set,
 * anybody's bundle can be loaded, but no release can be followed. */
TILTYARD_API int32_t tiltyard_trust(tiltyard_runtime* runtime, const char* key, int32_t any_signer);

/* These load a bundle, under which running fights go on. */
TILTYARD_API int32_t tiltyard_load(tiltyard_runtime* runtime, const char* folder);
TILTYARD_API int32_t tiltyard_load_from(tiltyard_runtime* runtime, tiltyard_reader reader, void* user);

/* These load the bundle that a release's channel gives this player, unless it is the one loaded. */
TILTYARD_API int32_t tiltyard_follow(tiltyard_runtime* runtime, const char* channel, const char* player_id);
TILTYARD_API int32_t tiltyard_follow_from(tiltyard_runtime* runtime, tiltyard_reader reader, void* user,
                                          const char* player_id);

/* These describe the loaded bundle. Their texts last until the next call that loads or follows. */
TILTYARD_API const char* tiltyard_bundle_id(tiltyard_runtime* runtime);
TILTYARD_API int32_t tiltyard_tick_ms(tiltyard_runtime* runtime);
TILTYARD_API int32_t tiltyard_count(tiltyard_runtime* runtime, int32_t list);
TILTYARD_API const char* tiltyard_name(tiltyard_runtime* runtime, int32_t list, int32_t index);

/* Adds an NPC, and returns its number, which is above 0. It fights at `*level`, from 0 to 1, or else
 * at the level that suits the player, or else at its best. Both pointers may be NULL. */
TILTYARD_API int32_t tiltyard_begin(tiltyard_runtime* runtime, const tiltyard_player* player, const float* level,
                                    int32_t is_remote);

/* Decides one tick for `count` NPCs. Each action is legal, or TILTYARD_NO_ACTION where none is or the
 * call fails. A state that cannot be read is no failure, and gets a fallback. */
TILTYARD_API int32_t tiltyard_decide(tiltyard_runtime* runtime, const tiltyard_state* states, size_t count,
                                     int32_t* actions);

/* `*rating` is the player's, and `broken` names an invariant of the game's own that this fight broke.
 * Both may be NULL. */
TILTYARD_API int32_t tiltyard_end(tiltyard_runtime* runtime, int32_t npc, int32_t outcome, const float* rating,
                                  const char* broken);

/* Updates a player's skill. Call it once for each fight, however many NPCs were in it. */
TILTYARD_API int32_t tiltyard_record(tiltyard_runtime* runtime, tiltyard_player* player, int32_t player_won);

/* Returns the number of decisions that have fallen back for this cause. */
TILTYARD_API int64_t tiltyard_fallbacks(tiltyard_runtime* runtime, int32_t cause);

/* This limits a whole call of tiltyard_decide. 0 means no limit. */
TILTYARD_API int32_t tiltyard_set_deadline(tiltyard_runtime* runtime, double deadline_ms);

/* A callback of NULL turns each of these off. `family` may be NULL. */
TILTYARD_API int32_t tiltyard_set_telemetry(tiltyard_runtime* runtime, tiltyard_sink sink, void* user);
TILTYARD_API int32_t tiltyard_set_recording(tiltyard_runtime* runtime, tiltyard_sink sink, void* user);
TILTYARD_API int32_t tiltyard_set_remote(tiltyard_runtime* runtime, tiltyard_transport transport, void* user,
                                         double deadline_ms, const char* family);

#ifdef __cplusplus
}
#endif

#endif
