#pragma once

#include "CoreMinimal.h"
#include "Subsystems/GameInstanceSubsystem.h"

// OpenSSL has a type named UI, and the engine has a namespace of that name.
#define UI UI_ST
THIRD_PARTY_INCLUDES_START
#include "tiltyard/runtime.hpp"
THIRD_PARTY_INCLUDES_END
#undef UI

#include <map>

#include "MonsterDirector.generated.h"

// A player's skill, which the game should save.
USTRUCT(BlueprintType)
struct TILTYARDMONSTERS_API FMonsterPlayer
{
    GENERATED_BODY()

    UPROPERTY(EditAnywhere, BlueprintReadWrite, SaveGame, Category = "Tiltyard")
    FString Id;

    UPROPERTY(EditAnywhere, BlueprintReadWrite, SaveGame, Category = "Tiltyard")
    FString Setting = TEXT("normal");

    UPROPERTY(BlueprintReadOnly, SaveGame, Category = "Tiltyard")
    double Skill = 0;

    UPROPERTY(BlueprintReadOnly, SaveGame, Category = "Tiltyard")
    int32 Fights = 0;

    tiltyard::runtime::Player ForCore() const { return {TCHAR_TO_UTF8(*Id), TCHAR_TO_UTF8(*Setting), Skill, Fights}; }
};

// Holds each species' bundle for the whole game, and writes its telemetry to Saved/Telemetry.
UCLASS()
class TILTYARDMONSTERS_API UMonsterDirector : public UGameInstanceSubsystem
{
    GENERATED_BODY()

public:
    UPROPERTY(BlueprintReadWrite, Category = "Tiltyard")
    FMonsterPlayer Player;

    // Set it before Load: every decision then goes to Saved/Recordings, for the studio.
    UPROPERTY(BlueprintReadWrite, Category = "Tiltyard")
    bool bIsRecording = false;

    // Set it before Load: with no key, a bundle then loads whoever signed it. A release always needs the key.
    UPROPERTY(BlueprintReadWrite, Category = "Tiltyard")
    bool bAnySigner = false;

    // TrustedKey is the public key that `tiltyard bundle check` prints.
    // Folder is a bundle or a release's channel, below Content unless it is absolute. Call it again
    // whenever the game has fetched the channel anew. A refused bundle leaves the old one in place.
    UFUNCTION(BlueprintCallable, Category = "Tiltyard")
    bool Load(const FString& Species, const FString& Folder, const FString& TrustedKey, FString& Refusal);

    // Updates the player's skill. Call it once for each fight, however many monsters were in it.
    UFUNCTION(BlueprintCallable, Category = "Tiltyard")
    void RecordFight(const FString& Species, bool bPlayerWon);

    // C++ code can use the runtime itself for a batch, a deadline, or a remote boss.
    tiltyard::runtime::Runtime& RuntimeOf(const FString& Species) { return Runtimes[TCHAR_TO_UTF8(*Species)]; }

private:
    std::map<std::string, tiltyard::runtime::Runtime> Runtimes;
    FString FileName;
};
