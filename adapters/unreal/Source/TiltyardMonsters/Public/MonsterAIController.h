#pragma once

#include "AIController.h"
#include "CoreMinimal.h"

#include "MonsterAIController.generated.h"

class UMonsterDirector;

UENUM(BlueprintType)
enum class EMonsterOutcome : uint8 { Won, Died, Lost, Draw, Left };

UCLASS()
class TILTYARDMONSTERS_API AMonsterAIController : public AAIController
{
    GENERATED_BODY()

public:
    // This is the species' name, as it was given to the director's Load.
    UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Tiltyard")
    FString Species;

    // If this is false, the monster fights at its best whoever plays.
    UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Tiltyard")
    bool bSuitsThePlayer = true;

    UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Tiltyard")
    bool bIsRemote = false;

    // Call it at each of the declaration's ticks, with the features in its order. The first call
    // begins a fight. With no flags every action is legal. Returns -1 where none is.
    UFUNCTION(BlueprintCallable, Category = "Tiltyard", meta = (AutoCreateRefTerm = "Entities,Legal"))
    int32 GetNextAction(const TArray<float>& Own, const TArray<float>& Entities, const TArray<bool>& Legal, FString& Name);

    // A Rating below 0 means no rating. Broken names an invariant of the game's own that this fight broke.
    UFUNCTION(BlueprintCallable, Category = "Tiltyard")
    void EndFight(EMonsterOutcome Outcome, float Rating = -1.0f, FString Broken = TEXT(""));

protected:
    virtual void EndPlay(const EEndPlayReason::Type Reason) override;

private:
    UMonsterDirector* Director() const;

    int32 Npc = 0;
    FString FightingAs;
};
